<!-- A small model's activations take about as long to send as to multiply. -->
<cluster version="2" preset="h100">
  <device name="h100" op-us="0.001" launch-us="0.001">
    <flops type="float32" tera-per-second="0.01"/>
    <flops type="bfloat16" tera-per-second="0.01"/>
  </device>
  <link gb-per-second="1" latency-us="0.001" step-us="0.001"/>
</cluster>
