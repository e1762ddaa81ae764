<!-- With a tenth of the preset's link, sending tokens is cheaper than gathering experts. -->
<cluster version="2" preset="cpu">
  <link gb-per-second="0.4"/>
</cluster>
