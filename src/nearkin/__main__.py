"""Lets `python -m nearkin` run the command line."""

from nearkin.cli import main

main()
