#!/bin/sh
# Stands in for amd-smi of ROCm 7, with the columns, quoting and line ends of its CSV output.
# GPU 0 is busy. GPU 3 has no unique id, and the ROCm runtime enumerates it first.
case $* in
'list -e --csv')
    printf '%s\r\n' gpu,gpu_bdf,gpu_uuid,kfd_id,node_id,partition_id,render,card,hsa_id,hip_id,hip_uuid \
        0,0000:05:00.0,a1ff74a1-0000-1000-80a1-000000000001,28851,3,0,renderD128,card1,3,1,GPU-a100000000000001 \
        1,0000:26:00.0,b2ff74a1-0000-1000-80b2-000000000002,23018,4,0,renderD136,card9,4,2,GPU-b200000000000002 \
        2,0000:46:00.0,c3ff74a1-0000-1000-80c3-000000000003,29122,5,0,renderD144,card17,5,3,GPU-c300000000000003 \
        3,0000:65:00.0,00ff74a1-0000-1000-8000-000000000000,22683,2,0,renderD152,card25,2,0,GPU-0000000000000000
    ;;
'static --gpu all --asic --csv')
    printf '%s\r\n' gpu,market_name,vendor_id,vendor_name,subvendor_id,device_id,subsystem_id,rev_id,asic_serial,oam_id,num_compute_units,target_graphics_version
    printf '%s,AMD Instinct MI300X,0x1002,"Advanced Micro Devices, Inc. [AMD/ATI]",0x1002,0x74a1,0x74a1,0x00,N/A,0,304,gfx942\r\n' 0 1 2 3
    ;;
'metric --gpu all --usage --mem-usage --csv')
    printf '%s\r\n' gpu,gfx_activity,umc_activity,mm_activity,vcn_activity,total_vram,used_vram,free_vram,total_visible_vram,used_visible_vram,free_visible_vram,total_gtt,used_gtt,free_gtt \
        '0,97,40,N/A,"[0, 0, 0, 0]",196592,90000,106592,196592,90000,106592,1031000,21,1030979'
    printf '%s,0,0,N/A,"[0, 0, 0, 0]",196592,284,196308,196592,284,196308,1031000,21,1030979\r\n' 1 2 3
    ;;
*) echo "Invalid command" && exit 2 ;;
esac
echo
