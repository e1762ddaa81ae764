<!-- Nodes of two devices, on which a small model keeps the network about as busy as the devices. -->
<cluster version="2" preset="h100">
  <device name="h100" op-us="2" launch-us="5">
    <flops type="float32" tera-per-second="0.01"/>
  </device>
  <link gb-per-second="1" latency-us="1" step-us="1"/>
  <network cards="2" gb-per-second="0.5" latency-us="20" step-us="20"/>
  <nodes devices="2"/>
</cluster>
