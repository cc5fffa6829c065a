"""Write a policy as ONNX, from raw stacked frames to actions."""

from argparse import ArgumentParser, Namespace

from rainbowx.cli.options import add_trust_option
from rainbowx.cli.output import output_path
from rainbowx.system.extras import require_extra


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="DIR_OR_MODEL", help="a run folder or a model file")
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="the file to write")
    add_trust_option(parser)


def run(args: Namespace) -> None:
    from rainbowx.store.snapshots import find_model

    path = find_model(args.model)
    require_extra("onnx", "rainbowx export")
    out = output_path(args.out, (".onnx",), "--out")

    from rainbowx.store.export import action_table, export_onnx
    from rainbowx.store.models import read_model

    model = read_model(path)
    spec = export_onnx(model, out, args.trust_code)
    actions = ", ".join(map(str, ("batch", *action_table(spec).shape[1:])))
    shape = ", ".join(map(str, (spec.history, *spec.frame_shape)))
    print(f"Wrote {out}")
    print(f"input    obs: {spec.dtype} [batch, {shape}]")
    print(f"outputs  actions: int64 [{actions}]; values: float32 [batch, {spec.actions}]")
