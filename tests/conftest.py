import os

# Tests run in two processes, so each gets one thread. Child processes inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")
