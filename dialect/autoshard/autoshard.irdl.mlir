// The autoshard dialect. IRDL checks operands, results and the kinds of attributes. What an
// attribute says depends on the mesh, so dialect.c checks that.

irdl.dialect @autoshard {
  // In the whole program: the same tensor under another placement.
  irdl.operation @reshard {
    %tensor = irdl.base "!builtin.tensor"
    irdl.operands(input: %tensor)
    irdl.results(output: %tensor)
  }

  // In the per-rank program: one step of a reshard over the mesh axes in `axis`. It takes a tensor
  // of type `whole` from one placement to another.
  irdl.operation @all_gather {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @all_reduce {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @reduce_scatter {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @all_to_all {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @slice {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }
  irdl.operation @partial {
    %in = irdl.base "!builtin.tensor"
    %out = irdl.base "!builtin.tensor"
    %axis = irdl.base "#builtin.string"
    %from = irdl.base "#builtin.string"
    %to = irdl.base "#builtin.string"
    %whole = irdl.base "#builtin.type"
    irdl.operands(input: %in)
    irdl.results(output: %out)
    irdl.attributes {"axis" = %axis, "from" = %from, "to" = %to, "whole" = %whole}
  }

  // A collective with `autoshard.bucket` only starts. This gives its result once it has ended.
  irdl.operation @wait {
    %tensor = irdl.base "!builtin.tensor"
    irdl.operands(pending: %tensor)
    irdl.results(output: %tensor)
  }

  // The size and the first index of this rank's part of a 1-D tensor of `size`.
  irdl.operation @local_size {
    %index = irdl.is index
    %size = irdl.base "#builtin.integer"
    %placement = irdl.base "#builtin.string"
    irdl.results(value: %index)
    irdl.attributes {"size" = %size, "placement" = %placement}
  }
  irdl.operation @local_offset {
    %index = irdl.is index
    %size = irdl.base "#builtin.integer"
    %placement = irdl.base "#builtin.string"
    irdl.results(value: %index)
    irdl.attributes {"size" = %size, "placement" = %placement}
  }
}
