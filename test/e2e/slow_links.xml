<!-- Its links are so slow that no plan gathers an expert. -->
<cluster version="2" preset="h100">
  <device name="h100" op-us="0.01"><flops type="float32" tera-per-second="0.001"/></device>
  <link gb-per-second="0.01" latency-us="0.01"/>
</cluster>
