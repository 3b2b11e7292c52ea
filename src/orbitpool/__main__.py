import gc

from orbitpool.cli import main


def run() -> None:
    """The command as a process of its own.

    Importing torch and timm makes millions of lasting objects. Searching them for garbage, during the imports and
    again at exit, would take a third of a short command's time.
    """
    gc.set_threshold(200_000)
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
