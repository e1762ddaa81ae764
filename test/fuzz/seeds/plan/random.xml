<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="a=2,b=3">
  <function name="main" digest="dcc784ca7a6e9047">
    <parameter name="l.0.w" placement="S(0),S(1)" type="4x4xf32"/>
    <parameter name="l.1.w" placement="S(1),R" type="4x4xf32"/>
    <input name="x" placement="S(1),R" type="6x4xf32"/>
    <output name="out0" placement="R,S(0)" type="6x4xf32"/>
    <module path="l.0">
      <op name="aten.mm" placement="P(sum),P(sum)" operands="S(1),P(sum); S(0),R" kept="R,S(1)"/>
    </module>
    <module path="l.1">
      <op name="aten.mm" placement="P(sum),P(sum)" operands="P(sum),S(1); R,S(0)" kept="R,R"/>
      <op name="aten.mm" pass="backward" placement="P(sum),R" operands="P(sum),R; R,R"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="46e37e309e80bac9" bound-seconds="8.4e-11"
             data-parallel-seconds="4.1019894e-05" data-parallel-bytes="420"
             fsdp-seconds="7.6530051e-05" fsdp-bytes="260"/>
    <graph digest="4b7a18edcf87dacc">
      <ops in="l.0" marks="f06"/>
      <ops in="l.1" marks="f060d3bd7"/>
    </graph>
  </function>
</plan>
