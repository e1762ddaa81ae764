<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="a=2">
  <function name="main" digest="3f228f372be3ae65">
    <parameter name="l.0.w" placement="S(1)" pinned="true" type="4x4xf32"/>
    <parameter name="l.1.w" placement="S(1)" pinned="true" type="4x4xf32"/>
    <input name="x" placement="R" type="6x4xf32"/>
    <output name="out0" placement="S(1)" type="6x4xf32"/>
    <module path="l.0">
      <op name="aten.mm" placement="R"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="78ad27bcc7a504d4" bound-seconds="1.600037299998474e-05"
             data-parallel-seconds="2.200035e-05" data-parallel-bytes="484"
             fsdp-seconds="4.8000441e-05" fsdp-bytes="340"/>
    <graph digest="4b7a18edcf87dacc">
      <ops in="l.0" marks="f06"/>
      <ops in="l.1" marks="f060d3bd7"/>
    </graph>
  </function>
</plan>
