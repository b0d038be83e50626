"""`tfuda evaluate`, run from a checkout."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    import tfuda_launcher

    tfuda_launcher.main("evaluate")
