# Read inside llama.cpp's build. The Python bindings never load its library for command-line tools.
set(LLAMA_BUILD_COMMON OFF)
