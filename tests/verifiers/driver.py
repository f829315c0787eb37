"""Runs audit/verify.py once for each line of input, a JSON list of arguments, to spare Python's start-up."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout

import verify

for line in sys.stdin:
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        code = verify.main(json.loads(line))
    print(json.dumps([code, stdout.getvalue(), stderr.getvalue()]), flush=True)
