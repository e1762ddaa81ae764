<!-- Even a small tensor takes longer for its bytes than for its launch, and kernels take longest. -->
<cluster version="2" preset="h100">
  <device op-us="0.01" launch-us="0.001"><flops type="float32" tera-per-second="0.01"/></device>
  <link gb-per-second="0.5" latency-us="0.001" step-us="0.001" compute-share="0.01"/>
</cluster>
