"""Usage: python __main__.py PROGRAM REQUEST.json"""

import importlib
import importlib.util
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    # Under a name of its own, so that nothing around this folder can be imported by mistake.
    sys.path[:] = [path for path in sys.path if Path(path) != Path(__file__).resolve().parent]
    spec = importlib.util.spec_from_file_location("inside", Path(__file__).with_name("__init__.py"))
    assert spec is not None
    sys.modules["inside"] = importlib.util.module_from_spec(spec)
    program = importlib.import_module(f"inside.{sys.argv[1]}")
    program.main(json.loads(Path(sys.argv[2]).read_text()))
