"""`python -m hoi_d2`, the form of the command that torchrun takes."""

from hoi_d2.cli import main

if __name__ == "__main__":
    main(prog_name="hoi-d2")
