<topology version="2.0">
  <object type="PCIDev" gp_index="1" pci_type="0302 [10de:20b0]" pci_link_speed="15.7">
    <info name="CUDAGlobalMemorySize" value="1000000"/></object>
  <object type="PCIDev" gp_index="2" pci_type="0680 [10de:1af1]" subtype="NVSwitch"/>
  <object type="PCIDev" pci_type="0207 [15b3:101b]" pci_link_speed="7.8"/>
  <distances2 name="NVLinkBandwidth"><indexes>OSDev:1 2</indexes><u64values>0 25000 25000 0</u64values></distances2>
</topology>
