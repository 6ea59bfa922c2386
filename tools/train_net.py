#!/usr/bin/env python
"""Train or evaluate a model: `python tools/train_net.py --config-file configs/hico_gat.yaml`."""

from hoi_d2.environment import use_huge_pages
from hoi_d2.errors import plain_errors

if __name__ == "__main__":
    use_huge_pages()
    with plain_errors():
        from hoi_d2.engine.script import main
    main()
