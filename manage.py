#!/usr/bin/env python
from tpipe_site.cli import main

if __name__ == "__main__":
    main()
