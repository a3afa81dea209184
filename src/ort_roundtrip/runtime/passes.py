"""The optimizer's passes and rules, by the names that `disabled_optimizers` takes."""

import re

# Only at this level does ORT say what each pass did.
LOG_PASSES = "ort.set_default_logger_severity(1)"

# The log names the pass that holds a rule, and never the rule.
RULES = (
    "CastChainElimination",
    "CastElimination",
    "ClipQuantRewrite",
    "ConvAddFusion",
    "ConvBNFusion",
    "ConvMulFusion",
    "DivMulFusion",
    "EliminateDropout",
    "EliminateIdentity",
    "EliminateSlice",
    "ExpandElimination",
    "FuseReluClip",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "LabelEncoderFusion",
    "MatMul_BatchNormalization_Fusion",
    "NoopElimination",
    "NotWhereFusion",
    "Pad_Fusion",
    "PreShapeNodeElimination",
    "ReluQuantRewrite",
    "UnsqueezeElimination",
)


def holds_rules(name: str) -> bool:
    return name.endswith("RuleBasedTransformer")


def fired(log: str) -> set[str]:
    """Return the passes that changed a graph, according to ORT's log."""
    return set(re.findall(r"GraphTransformer (\S+) modified: 1", log))


def tried(log: str) -> set[str]:
    return set(re.findall(r"GraphTransformer (\S+) modified: ", log))
