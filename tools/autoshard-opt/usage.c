#include "tools/autoshard-opt/usage.h"

#include "lib/cluster/presets.h"
#include "lib/support/text.h"

#include <string.h>

enum { SCREEN_WIDTH = 100, MEANING_COLUMN = 27 };

static const char before_presets[] =
    "usage: autoshard-opt INPUT --mesh dp=2,tp=4 [options] [-o FILE]\n"
    "\n"
    "Shards a model written for one device. INPUT is a torch.export archive (.pt2), MLIR text or\n"
    "bytecode, or - for standard input.\n"
    "\n"
    "The machine:\n"
    "  --mesh NAME=N,...        mesh axes, outermost first\n"
    "  --devices N              in place of --mesh: try the meshes of N devices, and use the best\n"
    "  --cluster FILE|PRESET    an XML description, or one of these; the first is the default:";

static const char after_presets[] =
    "\n"
    "  --memory-limit SIZE      per rank, as in 40GiB; the default is the device's memory\n"
    "\n"
    "The plan:\n"
    "  --optimizer [GLOB=]NAME  repeatable; join several with +; the default is adam\n"
    "  --place GLOB=PLACEMENT   repeatable; pins parameters, inputs and outputs (out0, ...)\n"
    "  --tag KIND=class:NAME    repeatable, or KIND=path:GLOB; KIND is fully_shard, replicate,\n"
    "                           manual or recompute, with @AXIS to name mesh axes\n"
    "  --rules FILE             repeatable; sharding rules for your own ops\n"
    "  --bucket-size SIZE       of gradients reduced together; the default is 25MiB\n"
    "  --recompute auto|never   whether the search may recompute activations to save memory\n"
    "  --microbatches N|auto    split the batch into this many, and accumulate their gradients\n"
    "  --pipeline AXIS|auto     cut the model into stages along this axis, or one that is found\n"
    "  --stages N|auto          how many; a multiple of that axis's size\n"
    "  --schedule NAME|auto     of the pipeline: 1f1b, interleaved or zero-bubble\n"
    "  --every-stage GLOB       repeatable; keep this parameter on all ranks of the pipeline\n"
    "  --fused                  price the program as a fusing compiler would run it\n"
    "  --keep-reserve           leave some of the limit to kernels' workspace, if a plan allows\n"
    "  --whole-input GLOB       repeatable; the caller holds all of this input beside its shard\n"
    "  --local-axes AXIS,...    split no op on these axes; parameters may still be stored split\n"
    "  --sizes GLOB=8x512       the shape to plan an input at, if its sizes vary; or fixed\n"
    "  --time-limit TIME        for the search, as in 10s; without it, the output is reproducible\n"
    "  --plan FILE              apply a saved plan, and skip the search\n"
    "  --keep-plan              keep the plan in the MLIR output, for a later --emit=plan\n"
    "  --random-plan SEED       a random legal plan, for testing\n"
    "\n"
    "The output:\n"
    "  --emit=FORM              mlir, python, stablehlo, json, html, summary, plan, problem or "
    "bytecode\n"
    "  --explain GLOB           repeatable; say why parameters, ops or modules are placed so\n"
    "  --rank N                 specialise the program to one rank\n"
    "  -o, --output FILE        where to write; the default is standard output. Without --emit,\n"
    "                           .py, .json, .html, .xml (plan) and .mlirbc choose the form\n"
    "  --quiet                  print no summary and no progress\n"
    "  --help  --version\n"
    "\n"
    "Every pass runs, unless some are named:\n"
    "  --autoshard-tag  --autoshard-propagate  --autoshard-partition  --autoshard-schedule\n"
    "  --autoshard-lower        spells out launches and their buffers, as --emit=python does\n"
    "  --autoshard-to-calls     leaves only upstream dialects, and calls to the runtime library\n"
    "  --canonicalize  --cse    or another upstream pass that runs on a module\n"
    "  --pass-pipeline=TEXT     as in 'builtin.module(cse,autoshard-propagate)'\n"
    "\n"
    "As in mlir-opt:\n"
    "  --split-input-file  --verify-diagnostics  --allow-unregistered-dialect  --emit-bytecode\n"
    "  --mlir-print-ir-before-all  --mlir-print-ir-after-all  --mlir-print-debuginfo\n"
    "  --mlir-print-op-generic  --mlir-print-local-scope  --mlir-timing\n"
    "\n"
    "In a GLOB, * matches any text, and {0..3,7} or {wq,wk} any member.\n"
    "\n"
    "Examples:\n"
    "  autoshard-opt model.pt2 --mesh dp=2,tp=2 -o ranks.py\n"
    "  autoshard-opt model.pt2 --mesh dp=8,tp=8 --place '*.wq.weight=R,S(0)' --emit=json\n"
    "  autoshard-opt model.mlir --mesh x=4 --cse --autoshard-propagate\n"
    "\n"
    "Exit status: 0 done, 1 bad input, 2 bad usage, 3 no plan fits.\n";

const char *usage_text(AsArena *arena) {
  AsText text = {0};
  as_text_put(&text, before_presets);
  size_t column = SCREEN_WIDTH;
  for (int i = 0; as_preset_name(i); i++) {
    size_t width = strlen(as_preset_name(i)) + 1;
    if (column + width > SCREEN_WIDTH) {
      column = MEANING_COLUMN - 1;
      as_text_print(&text, "\n%*s", (int)column, "");
    }
    as_text_print(&text, " %s", as_preset_name(i));
    column += width;
  }
  const char *usage = as_arena_format(arena, "%s%s", text.data, after_presets);
  as_text_release(&text);
  return usage;
}
