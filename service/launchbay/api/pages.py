"""The pages for people. They hold no data, and so need no key."""

from fastapi import FastAPI


def add_pages(app: FastAPI) -> None:
    pass
