<!-- An autoshard plan. {0-3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="1" mesh="x=2">
  <function name="main" digest="d99226c5a0aeccf0">
    <input name="arg0" placement="S(1)" type="64x8xf32"/>
    <input name="arg1" placement="S(0)" type="8x8xf32"/>
    <output name="out0" placement="S(1)" type="64x8xf32"/>
    <module path="">
      <op name="math.exp" placement="S(1)"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="96237279960ef8cc" bound-seconds="2.9749999999999998e-09"/>
    <graph digest="10ace21b1c53160c">
      <ops in="" marks="53cbac2cda656ecbe0"/>
    </graph>
  </function>
</plan>
