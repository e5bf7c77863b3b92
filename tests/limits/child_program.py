"""A program for a template. Each job is a pickled function, and its answer is that function's pickled value."""

import pickle
import sys

from gds.core import template


def prepare():
    return serve


def serve():
    while True:
        pickle.dump(pickle.load(sys.stdin.buffer)(), sys.stdout.buffer)
        template.finish_job(reusable_megabytes=64)
