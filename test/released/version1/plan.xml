<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="dp=2,tp=2">
  <cluster version='1'><device name='a100' efficiency='0.8' launch-us='10'><flops type='int8' tera-per-second='624'/><flops type='float16' tera-per-second='312'/><flops type='bfloat16' tera-per-second='312'/><flops type='float32' tera-per-second='19.5'/><flops type='float64' tera-per-second='19.5'/></device><memory size='80000000000' gb-per-second='2039' efficiency='0.85'/><link gb-per-second='300' efficiency='0.76' latency-us='8' switch-reduces='false'/><pcie gb-per-second='31.5'/><network cards='8' gb-per-second='25' efficiency='0.97' latency-us='25'/><nodes devices='8'/></cluster>
  <memory-limit>1048576</memory-limit>
  <optimizer>adamw</optimizer>
  <tag>fully_shard@dp=path:layers.*</tag>
  <tag>recompute=path:layers.1</tag>
  <rules file="tanh.rules">version 1
aten::tanh = r _ -&gt; r _
</rules>
  <function name="main" digest="3c5a5c99864097ed">
    <parameter name="embed.weight" placement="S(0),R" forward-copy="P(sum),S(0)" type="11x6xf32"/>
    <parameter name="layers.0.weight" placement="S(0),R" type="6x6xf32"/>
    <parameter name="layers.{0-2}.bias" placement="S(0),R" type="6xf32"/>
    <parameter name="layers.1.weight" placement="S(1),R" type="6x6xf32"/>
    <parameter name="layers.2.weight" placement="S(0),S(1)" type="6x6xf32"/>
    <input name="ids" placement="R,R" type="10xi64"/>
    <input name="labels" placement="R,S(0)" kept="R,R" type="10xi64"/>
    <output name="out0" placement="R,R" type="f32"/>
    <module path="embed">
      <op name="aten.embedding" placement="S(0),P(sum)" operands="R,P(sum); S(0),R" kept="S(0),R"/>
      <op name="aten.embedding_dense_backward" pass="backward" placement="P(sum),P(sum)" operands="P(sum),P(sum); R,R"/>
    </module>
    <module path="layers.0">
      <op name="aten.addmm" placement="P(sum),R" operands="R,R; P(sum),R; R,R"/>
      <op name="aten.mm" pass="backward" placement="R,S(0)"/>
      <op name="aten.mm#2" pass="backward" placement="S(0),R"/>
      <op name="aten.sum.dim_IntList" pass="backward" placement="R,P(sum)" operands="R,S(0)"/>
    </module>
    <module path="">
      <op name="aten.tanh" placement="R,S(0)" kept="S(0),S(0)"/>
      <op name="aten.add.Tensor" placement="S(0),R" kept="P(sum),P(sum)" forward-copy="S(1),P(sum)"/>
      <op name="aten.tanh#2" placement="R,S(0)"/>
      <op name="aten.add.Tensor#2" placement="P(sum),S(0)" kept="R,S(1)" forward-copy="S(1),P(sum)"/>
      <op name="aten.tanh#3" placement="S(0),S(0)" kept="R,R"/>
      <op name="aten.add.Tensor#3" placement="R,P(sum)" kept="S(1),P(sum)"/>
      <op name="aten._log_softmax" placement="S(1),S(0)" kept="R,R" backward-copy="R,S(0)"/>
      <op name="aten.nll_loss_forward" placement="P(sum),P(sum); R,R" operands="S(0),S(0); S(0),S(0)"/>
      <op name="aten.nll_loss_backward" pass="backward" placement="S(0),R"/>
      <op name="aten._log_softmax_backward_data" pass="backward" placement="S(0),P(sum)" backward-copy="S(0),S(1)"/>
      <op name="aten.tanh_backward" pass="backward" placement="S(1),R" backward-copy="R,R"/>
      <op name="aten.add.Tensor" pass="backward" placement="R,S(1)" backward-copy="S(1),P(sum)"/>
      <op name="aten.tanh_backward#2" pass="backward" placement="S(1),P(sum)" backward-copy="R,R"/>
      <op name="aten.add.Tensor#2" pass="backward" placement="S(1),P(sum)" backward-copy="R,R"/>
      <op name="aten.tanh_backward#3" pass="backward" placement="S(0),P(sum)" backward-copy="S(1),P(sum)"/>
      <op name="aten.add.Tensor#4" pass="backward" placement="R,R"/>
    </module>
    <module path="layers.1">
      <op name="aten.addmm" placement="P(sum),S(0)" operands="R,R; P(sum),S(0); R,R"/>
      <op name="aten.mm" pass="backward" placement="S(0),P(sum)" operands="S(0),R; R,P(sum)"/>
      <op name="aten.mm#2" pass="backward" placement="S(1),R"/>
      <op name="aten.sum.dim_IntList" pass="backward" placement="S(1),R"/>
    </module>
    <module path="layers.2">
      <op name="aten.addmm" placement="P(sum),P(sum)" operands="R,R; P(sum),S(1); R,S(0)"/>
      <op name="aten.mm" pass="backward" placement="R,S(1)"/>
      <op name="aten.mm#2" pass="backward" placement="P(sum),R" operands="P(sum),R; R,R"/>
      <op name="aten.sum.dim_IntList" pass="backward" placement="R,P(sum)" operands="R,S(0)"/>
    </module>
    <module path="head">
      <op name="aten.mm" placement="P(sum),P(sum)" operands="P(sum),S(1); R,S(0)"/>
      <op name="aten.mm" pass="backward" placement="S(0),S(0)"/>
      <op name="aten.mm#2" pass="backward" placement="P(sum),S(0)" operands="S(1),S(0); S(0),R" backward-copy="R,S(0)"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="4224bc88e0a504d3" bound-seconds="4.145e-09" data-parallel-seconds="0.00032001232" data-parallel-bytes="4084" fsdp-seconds="0.000494017987" fsdp-bytes="2500"/>
    <graph digest="b4765f65c08a782e">
      <ops in="embed" marks="5afc70"/>
      <ops in="layers.{0-2}" marks="79bc6779c325980e0079c92c9e779c"/>
      <ops in="" marks="ce24617c3ce24617c3ce24617c3fab2c60003170dd2c7fcd462d577c4462d577c4462d577c4837"/>
      <ops in="head" marks="7108778daf6b7112dbe792db"/>
    </graph>
  </function>
</plan>
