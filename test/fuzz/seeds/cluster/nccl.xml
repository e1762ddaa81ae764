<system version="1"><cpu>
  <pci busid="a" class="0x030200" vendor="0x10de" device="0x2330" link_speed="16 GT/s" link_width="16">
    <gpu sm="90"><nvlink target="b" count="4" tclass="0x030200"/></gpu></pci>
  <pci busid="b" class="0x030200"><gpu sm="86"><nvlink count="2" tclass="0x068000"/></gpu></pci>
  <pci class="0x020700" link_speed="8" link_width="8"><nic><net speed="100000"/></nic></pci>
</cpu></system>
