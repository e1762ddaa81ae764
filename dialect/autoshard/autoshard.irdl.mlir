// The autoshard dialect. IRDL checks operands, results and the kinds of attributes. What an
// attribute says depends on the mesh, so dialect.c checks that.

irdl.dialect @autoshard {
  // In the whole program: the same tensor under another placement.
  irdl.operation @reshard {
    %tensor = irdl.base "!builtin.tensor"
    irdl.operands(input: %tensor)
    irdl.results(output: %tensor)
  }

  // In a loop over microbatches: the trip's index of `dim`, the sum over all trips, and the values
  // of all trips along a new `dim`.
  irdl.operation @take {
    %all = irdl.base "!builtin.tensor"
    %one = irdl.base "!builtin.tensor"
    %dim = irdl.base "#builtin.integer"
    irdl.operands(all: %all)
    irdl.results(one: %one)
    irdl.attributes {"dim" = %dim}
  }
  irdl.operation @accumulate {
    %term = irdl.base "!builtin.tensor"
    %sum = irdl.base "!builtin.tensor"
    irdl.operands(term: %term)
    irdl.results(sum: %sum)
  }
  irdl.operation @collect {
    %one = irdl.base "!builtin.tensor"
    %all = irdl.base "!builtin.tensor"
    %dim = irdl.base "#builtin.integer"
    irdl.operands(one: %one)
    irdl.results(all: %all)
    irdl.attributes {"dim" = %dim}
  }

  // In a pipeline: the same tensor in the stage `to`, or with -1 on all ranks.
  irdl.operation @send {
    %here = irdl.base "!builtin.tensor"
    %there = irdl.base "!builtin.tensor"
    %to = irdl.base "#builtin.integer"
    irdl.operands(here: %here)
    irdl.results(there: %there)
    irdl.attributes {"to" = %to}
  }

  // HOPS: dialect.c puts an op here for each row of lib/sharding/collective.c.

  // A collective with `autoshard.bucket` only starts, and so does a launch. This gives its result
  // once it has ended.
  irdl.operation @wait {
    %tensor = irdl.base "!builtin.tensor"
    irdl.operands(pending: %tensor)
    irdl.results(output: %tensor)
  }

  // In the lowered program: a new flat buffer, a copy of a member into it, and a flat view of a
  // member that needs no copy. A member goes from one placement of `whole` to another.
  irdl.operation @buffer {
    %flat = irdl.base "!builtin.tensor"
    irdl.results(buffer: %flat)
  }
  irdl.operation @pack {
    %flat = irdl.base "!builtin.tensor"
    %in = irdl.base "!builtin.tensor"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(buffer: %flat, member: %in)
    irdl.results(packed: %flat)
    irdl.attributes {"from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @flatten {
    %in = irdl.base "!builtin.tensor"
    %flat = irdl.base "!builtin.tensor"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(member: %in)
    irdl.results(buffer: %flat)
    irdl.attributes {"from" = %from, "to" = %to, "whole" = %whole}
  }
  // Starts a collective on a flat buffer.
  irdl.operation @launch {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %kind = irdl.base "#builtin.string"
    %axis = irdl.base "#builtin.string"
    irdl.operands(sent: %in)
    irdl.results(received: %out)
    irdl.attributes {"kind" = %kind, "axis" = %axis}
  }
  // The next member of a buffer that was received: a copy, and a view.
  irdl.operation @unpack {
    %flat = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    irdl.operands(buffer: %flat)
    irdl.results(member: %out)
  }
  irdl.operation @unflatten {
    %flat = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    irdl.operands(buffer: %flat)
    irdl.results(member: %out)
  }

  // The size and the first index of this rank's part of a 1-D tensor of `size`.
  irdl.operation @local_size {
    %index = irdl.is index
    %size = irdl.any
    %placement = irdl.base "#builtin.string"
    irdl.results(value: %index)
    irdl.attributes {"size" = %size, "placement" = %placement}
  }
  irdl.operation @local_offset {
    %index = irdl.is index
    %size = irdl.any
    %placement = irdl.base "#builtin.string"
    irdl.results(value: %index)
    irdl.attributes {"size" = %size, "placement" = %placement}
  }

  // A formula of the sizes that vary from run to run.
  irdl.operation @size {
    %index = irdl.is index
    %value = irdl.any
    irdl.results(size: %index)
    irdl.attributes {"value" = %value}
  }
}
