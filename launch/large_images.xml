<?xml version="1.0" encoding="UTF-8"?>
<!--
A Fast DDS profile for camera drivers. By default a publisher has 512 kB of shared memory, which is less than
one 640x480 image, so it overwrites the start of an image before a subscriber has read it. Before starting the
driver:  export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/large_images.xml
Kilted still reads that variable, and prefers FASTDDS_DEFAULT_PROFILES_FILE.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="camera" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
