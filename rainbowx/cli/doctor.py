"""Show the versions, CPU budget, vector path and device."""


def configure(parser):
    pass


def run(args):
    pass
