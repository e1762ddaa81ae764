<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="dp=2">
  <memory-limit>1048576</memory-limit>
  <function name="main" digest="6ee2b63789b2d634">
    <parameter name="embed.weight" placement="S(0)" pinned="true" kept="R" type="11x6xf32"/>
    <parameter name="layers.{0-2}.weight" placement="S(1)" pinned="true" kept="R" type="6x6xf32"/>
    <parameter name="layers.{0-2}.bias" placement="R" type="6xf32"/>
    <input name="ids" placement="R" type="10xi64"/>
    <input name="labels" placement="R" type="10xi64"/>
    <tangent name="tangent0" placement="R" type="f32"/>
    <module path="head">
      <op name="aten.mm" pass="backward" placement="S(0)"/>
    </module>
    <module path="layers.1">
      <op name="aten.mm#2" pass="backward" placement="S(1)"/>
    </module>
    <module path="embed">
      <op name="aten.embedding_dense_backward" pass="backward" placement="S(0)"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="d0a839d946b8fa42" bound-seconds="6.400917580196523e-05" data-parallel-seconds="0.00017000725" data-parallel-bytes="3964" fsdp-seconds="0.000304009177" fsdp-bytes="3220"/>
    <graph digest="e70ef4da8019767d">
      <ops in="embed" marks="5afc70"/>
      <ops in="layers.{0-2}" marks="79bc6779c325980e0079c92c9e779c"/>
      <ops in="" marks="ce24617c3ce24617c3ce24617c3fab2c60000dd2c7fcd462d577c4462d577c4462d577c4837"/>
      <ops in="head" marks="7108778daf6b7112dbe792db"/>
    </graph>
  </function>
</plan>
