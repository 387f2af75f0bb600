<?xml version="1.0"?>
<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<!-- 1,024 nodes in a fat tree of two levels: 32 leaf switches of 32 nodes, each linked to 16 spines. -->
<platform version="4.1">
  <cluster id="cluster" prefix="node-" suffix="" radical="0-1023" speed="1Gf" bw="100Gbps" lat="1us"
           topology="FAT_TREE" topo_parameters="2;32,32;1,16;1,1" loopback_bw="100GBps" loopback_lat="0"/>
</platform>
