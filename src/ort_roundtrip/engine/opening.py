"""Script lines that set a session's options and open it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ort_roundtrip.engine.stage import Stage
from ort_roundtrip.runtime.providers import Provider
from ort_roundtrip.runtime.runtime import Runtime
from ort_roundtrip.values.arrays import Array
from ort_roundtrip.values.case import Options

# Each step closes what it opens. ORT can crash as it frees a session, which must not be laid to a
# later step or case, and Windows renames no folder while a session has a file in it open.
CLOSE = "session = first = compiler = None"
_LEVELS = {"off": "DISABLE_ALL"}


@dataclass(frozen=True)
class Subject:
    """A model on disk, with all that it takes to open and run it outside a case's steps."""

    runtime: Runtime
    stage: Stage
    options: Options
    timeout: float
    # Arrays, or .npy files, which a worker reads once for all the models that share them.
    feed: Mapping[str, Array | Path] = field(default_factory=dict)

    def opening(self, *more_options: str) -> list[str]:
        """Return lines that set `session` from the path `given`."""
        lines = [*options_script(self.options), *self.stage.overrides, *more_options]
        return opening_script(self.runtime.provider, self.options, lines)


def level_constant(level: str) -> str:
    return f"ort.GraphOptimizationLevel.ORT_{_LEVELS.get(level, f'ENABLE_{level.upper()}')}"


def config_line(key: str, value: object) -> str:
    return f"options.add_session_config_entry({key!r}, {str(value)!r})"


def options_script(options: Options) -> list[str]:
    config = dict(options.config)
    if not options.prepacking:
        config["session.disable_prepacking"] = "1"
    if options.disabled:
        # ModelCompiler has no argument for them, and 1.17 ignores this key.
        config["optimization.disable_specified_optimizers"] = ";".join(options.disabled)
    lines = [
        "options = ort.SessionOptions()",
        f"options.intra_op_num_threads = {options.threads}",
        f"options.graph_optimization_level = {level_constant(options.level)}",
        *(f"options.register_custom_ops_library({path!r})" for path in options.custom_ops),
        *(config_line(key, value) for key, value in config.items()),
        *(
            f"options.add_free_dimension_override_by_{by}({label!r}, {size})"
            for by, label, size in options.free_dimensions
        ),
    ]
    if not options.memory_reuse:
        lines.append("options.enable_mem_reuse = False")
    if options.parallel_threads is not None:
        lines.append("options.execution_mode = ort.ExecutionMode.ORT_PARALLEL")
        lines.append(f"options.inter_op_num_threads = {options.parallel_threads}")
    return lines


def opening_script(provider: Provider, options: Options, loading: Sequence[str]) -> list[str]:
    """Return lines that set `session`, around those that set `options` and `given`."""
    return [
        *provider.options_script(dict(options.provider_options)),
        *loading,
        *provider.session_script(options.disabled),
    ]
