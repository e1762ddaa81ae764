<!-- An autoshard plan. {0..3,7} stands for each of those numbers, and a later line overrides
     an earlier one. After an edit, every line holds and the search places the rest. -->
<plan version="2" mesh="a=2,b=3" pipeline="a">
  <function name="main" digest="7f7b0d6d2533c032" microbatches="3" schedule="zero-bubble" cuts="1">
    <parameter name="l.0.w" placement="O(0),R" type="4x4xf32"/>
    <parameter name="l.1.w" placement="O(1),S(0)" type="4x4xf32"/>
    <input name="x" placement="R,S(1)" kept="R,P(sum)" type="6x4xf32"/>
    <output name="out0" placement="R,S(1)" type="6x4xf32"/>
    <module path="l.0">
      <op name="aten.mm" placement="R,S(0)"/>
      <op name="autoshard.send" kept="R,P(sum)"/>
    </module>
    <module path="l.1">
      <op name="aten.mm" placement="R,P(sum)" operands="R,R; R,P(sum)"/>
      <op name="aten.mm" pass="backward" placement="R,P(sum)" operands="R,P(sum); R,R"/>
      <op name="autoshard.accumulate" pass="backward" placement="R,S(0)"/>
      <op name="autoshard.send" placement="R,S(1)"/>
    </module>
    <!-- There is nothing to edit from here on. -->
    <figures key="d31190b30d44c415" bound-seconds="2.500030523230983e-06" data-parallel-seconds="0.000266272358684324" data-parallel-bytes="612" fsdp-seconds="0.0003430298815469258" fsdp-bytes="516"/>
    <graph digest="aa2e67374372ae54">
      <ops in="l.0" marks="af886562d695"/>
      <ops in="l.1" marks="62d08676bd3af06a2ecbb"/>
    </graph>
  </function>
</plan>
