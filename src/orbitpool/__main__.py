import gc

from orbitpool.cli import main


def run() -> None:
    """The command as a process of its own.

    Importing torch and timm makes millions of lasting objects. Searching them for garbage, again and again and
    once more at exit, would take a fifth of a short command's time.
    """
    gc.set_threshold(10_000, 10, 100)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
