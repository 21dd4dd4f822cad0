"""The same as `jaxlm train`.

Example: python train.py --config=configs/awd.py --config.data.dir=my_corpus
"""

import sys

from jaxlm.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
