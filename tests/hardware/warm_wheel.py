"""Makes the warm-start wheel alone, with no GPU, for a Hopper card.

    python tests/hardware/hopper_recipe.py FOLDER
    python tests/hardware/warm_wheel.py FOLDER/hopper-warm.toml "LAUNCH LINE"...

It runs the build's own warm stage, and prints the wheel's path.
"""

import sys

from blackwheel.builder.plan.plan import make_plan
from blackwheel.builder.plan.request import Request


def main(recipe, lines):
    plan = make_plan(Request(arch="9.0a", recipe=recipe, models=lines))
    context = plan.context()
    context.log.parent.mkdir(parents=True, exist_ok=True)
    plan.warm.make.out.mkdir(parents=True, exist_ok=True)
    print(plan.warm.make.run(None, context).path)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
