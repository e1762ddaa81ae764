"""Graphs of ATen calls, built by running them, and compiled and checked on simulated ranks."""

import functools

from calls import Call, sizes_attribute, type_text
from checker import run_tool
from simulation import Simulation

from autoshard._verify.reference import describe_difference, find_tolerance


class Graph:
    """`graph("sum", x)` runs an op and notes it. A tensor that no op made becomes an argument."""

    def __init__(self):
        self.calls, self.arguments, self.parameters = [], [], set()
        self.example = {}  # Of the sizes that vary.
        self._names = {}

    def __call__(self, name, *args, **kwargs):
        results = self.add(Call(name, args, kwargs))
        return results[0] if len(results) == 1 else results

    def add(self, call):
        # An op may return its operand, and values are told apart by identity.
        if not self.example:
            call.results = [result.detach() for result in call.results]
        for operand in call.operands:
            if operand not in self._names:
                self._names[operand] = f"%arg{len(self.arguments)}"
                self.arguments.append(operand)
        for index, result in enumerate(call.results):
            self._names[result] = f"%r{len(self.calls)}#{index}"
        self.calls.append(call)
        return call.results

    def text(self, outputs):
        def names(tensors):
            return ", ".join(self._names[tensor] for tensor in tensors)

        def types(tensors):
            return ", ".join(map(type_text, tensors))

        arguments = (
            f"{names([x])}: {types([x])}"
            + ' {autoshard.role = "parameter"}' * (x in self.parameters)
            for x in self.arguments
        )
        lines = (
            f'%r{number}:{len(call.results)} = "aten.{call.name}"({names(call.operands)}) '
            f"{{{', '.join(call.attributes)}}} "
            f": ({types(call.operands)}) -> ({types(call.results)})"
            for number, call in enumerate(self.calls)
        )
        head = f"func.func @main({', '.join(arguments)}) -> ({types(outputs)}) {{"
        text = "\n".join([head, *lines, f"return {names(outputs)} : {types(outputs)}", "}"])
        if self.example:
            return f"module attributes {{{sizes_attribute(self.example)}}} {{\n{text}\n}}"
        return text

    def compile(self, outputs, mesh, *options):
        return run_tool("autoshard-opt", self.text(outputs), ["--mesh", mesh, "--quiet", *options])

    def find_faults(self, outputs, mesh, *options, expected=None):
        """Maps the index of each output that is wrong on some rank to how it is."""
        ranks = Simulation(self.compile(outputs, mesh, "--emit=python", *options))
        return compare_outputs(ranks, self.arguments, expected or outputs)


def compare_outputs(ranks, arguments, expected):
    results = zip(ranks.run(arguments), ranks.names["RESULTS"], expected, strict=True)
    faults, tolerance = {}, functools.cache(find_tolerance)
    for index, (shards, row, whole) in enumerate(results):
        for shard, part in zip(shards, ranks.distribute(whole, *row[-2:]), strict=True):
            same = shard.dtype == part.dtype and shard.equal(part)
            if not same and (fault := describe_difference(shard, part, tolerance(whole))):
                faults[index] = fault
    return faults
