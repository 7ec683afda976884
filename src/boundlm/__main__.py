"""`python -m boundlm`, and so `torchrun -m boundlm`."""

from boundlm.cli import main

if __name__ == "__main__":
    main()
