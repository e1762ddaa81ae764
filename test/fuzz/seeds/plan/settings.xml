<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="a=2">
  <cluster version='1'><device name='a100' efficiency='0.8' launch-us='10'><flops type='int8' tera-per-second='624'/><flops type='float16' tera-per-second='312'/><flops type='bfloat16' tera-per-second='312'/><flops type='float32' tera-per-second='19.5'/><flops type='float64' tera-per-second='19.5'/></device><memory size='80000000000' gb-per-second='2039' efficiency='0.85'/><link gb-per-second='300' efficiency='0.76' latency-us='8' switch-reduces='false'/><pcie gb-per-second='31.5'/><network cards='8' gb-per-second='25' efficiency='0.97' latency-us='25'/><nodes devices='8'/></cluster>
  <memory-limit>1048576</memory-limit>
  <optimizer>sgd</optimizer>
  <tag>fully_shard=class:Layer</tag>
  <function name="main" digest="849a9d828baa981d">
    <parameter name="l.0.w" placement="S(0)" type="4x4xf32"/>
    <parameter name="l.1.w" placement="S(0)" type="4x4xf32"/>
    <input name="x" placement="R" type="6x4xf32"/>
    <output name="out0" placement="R" type="6x4xf32"/>
    <module path="l.0">
      <op name="aten.mm" placement="R"/>
    </module>
    <module path="l.1">
      <op name="aten.mm" placement="R"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="1cff53fe2f99372f" bound-seconds="3.600073299999237e-05"
             data-parallel-seconds="2.6000557e-05" data-parallel-bytes="352"
             fsdp-seconds="5.4000696e-05" fsdp-bytes="272"/>
    <graph digest="4b7a18edcf87dacc">
      <ops in="l.0" marks="f06"/>
      <ops in="l.1" marks="f060d3bd7"/>
    </graph>
  </function>
</plan>
