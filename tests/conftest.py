import os
import tempfile

# Tests run in two processes, so each gets one thread. Child processes inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Where local models lie is noted in the user's cache, which tests leave alone. Models stay put.
os.environ.setdefault("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="boundlm-tests-")

pytest_plugins = ["pretrained_fixtures"]
