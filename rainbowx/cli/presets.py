"""List the presets, or print one with every setting resolved."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="presets or YAML files to stack")


def run(args: Namespace) -> None:
    from rainbowx.config.loading import load_config
    from rainbowx.config.presets import opening_comment, shipped_presets
    from rainbowx.config.text import format_yaml
    from rainbowx.system.privacy import hide_secrets

    shipped = shipped_presets()
    if not args.names:
        width = max(map(len, shipped))
        for name in shipped:
            print(f"{name:<{width}}  {opening_comment(name)[0]}")
        return
    settings = hide_secrets(load_config(*args.names).as_given())
    for name in args.names:
        for line in opening_comment(name) if name in shipped else ():
            print(f"# {line}")
    print(format_yaml(settings), end="")
