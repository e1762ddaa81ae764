<cluster version="1" preset="a100">
  <device name="card" efficiency="0.5" launch-us="3"><flops type="float32" tera-per-second="20"/></device>
  <memory size="40GiB" gb-per-second="900" efficiency="0.8"/>
  <link gb-per-second="100" efficiency="0.7" latency-us="2" switch-reduces="true"/>
  <pcie gb-per-second="16"/>
  <network cards="2" gb-per-second="25" efficiency="0.9" latency-us="5"/>
  <nodes devices="4" count="3"/>
</cluster>
