# shellcheck shell=sh
# Reads AMD GPUs, with rocm-smi or its successor amd-smi. Both give a GPU the same name, so leases outlast a ROCm upgrade.

# Prints what read_cards does. Reads: _table, which is printed if the node has neither tool.
list_amd_gpus() {
    _gpu_amd_table=$_table
    if command -v rocm-smi >/dev/null; then
        _gpu_amd_table=$(bounded rocm-smi --showuniqueid --showuse --showmeminfo vram gtt --showproductname --csv | parse_amd_csv rocm-smi)
        case $_gpu_amd_table in 'card '* | 'stuck '*) printf '%s\n' "$_gpu_amd_table" && return ;; esac
    fi
    if command -v amd-smi >/dev/null; then
        _gpu_amd_table=$({
            bounded amd-smi list -e --csv
            bounded amd-smi static --gpu all --asic --csv
            bounded amd-smi metric --gpu all --usage --mem-usage --csv
        } | parse_amd_csv amd-smi)
    fi
    printf '%s\n' "$_gpu_amd_table"
}

# parse_amd_csv TOOL: joins the CSV tables on stdin by GPU index. Each value is looked up by its column in both tools.
parse_amd_csv() {
    awk -v tool="$1" '
        function get_text(gpu, rocm_column, amd_column) { return value[gpu, rocm_column] value[gpu, amd_column] }
        function get_number(gpu, rocm_column, amd_column, rocm_unit,    text) {
            text = get_text(gpu, rocm_column, amd_column)
            return text !~ /^[0-9]+$/ ? "-" : tool == "rocm-smi" ? int(text / rocm_unit) : text + 0
        }
        # Returns the UUID that ROCR_VISIBLE_DEVICES accepts, or an empty string.
        function get_uuid(gpu,    digits) {
            digits = get_text(gpu, "unique id", "hip_uuid")
            if (!sub(/^(0x|GPU-)/, "", digits) || digits !~ /^0*[1-9a-f][0-9a-f]*$/) return ""
            return "GPU-" substr("0000000000000000", length(digits) + 1) digits
        }
        /^stuck / { print; is_stuck = 1; next }
        {
            sub(/\r$/, "")
            if (NF && !/^[0-9]+$/ && !/^[0-9]+:[0-9]+$/) last_line = $0
            while (match($0, /"[^"]*"/)) {
                quoted = substr($0, RSTART + 1, RLENGTH - 2)
                gsub(/,/, "", quoted)
                $0 = substr($0, 1, RSTART - 1) quoted substr($0, RSTART + RLENGTH)
            }
            field_count = split($0, field, ",")
        }
        field[1] == "device" || field[1] == "gpu" { split(tolower($0), header, ",") }
        field_count > 1 && field[1] ~ /^(card)?[0-9]+$/ {
            sub(/^card/, "", field[1])
            if (!(field[1] in is_listed)) gpus[++gpu_count] = field[1]
            is_listed[field[1]] = 1
            for (i = 2; i <= field_count; i++) value[field[1], header[i]] = field[i]
        }
        END {
            if (is_stuck) exit
            if (!gpu_count) print "trouble", tool, "says:", last_line
            for (i = 1; i <= gpu_count; i++) uuid_count[get_uuid(gpus[i])]++
            for (i = 1; i <= gpu_count; i++) {
                gpu = gpus[i]
                # The partitions of one GPU can share its UUID. hip_id is the index in the order of the ROCm runtime.
                id = get_uuid(gpu)
                if (id == "" || uuid_count[id] > 1) id = value[gpu, "hip_id"] ~ /^[0-9]+$/ ? value[gpu, "hip_id"] : gpu
                total = get_number(gpu, "vram total memory (b)", "total_vram", 1048576)
                used = get_number(gpu, "vram total used memory (b)", "used_vram", 1048576)
                # The VRAM of an APU is a reserved part of system memory. ROCm allocates from GTT if that is larger.
                gtt_total = get_number(gpu, "gtt total memory (b)", "total_gtt", 1048576)
                is_apu = (total != "-" && total < 1024) ||
                    get_text(gpu, "gfx version", "target_graphics_version") ~ /^gfx(90[29c]|103[3567]|1103|115.)$/
                if (is_apu && gtt_total + 0 > total + 0) {
                    total = gtt_total
                    used = get_number(gpu, "gtt total used memory (b)", "used_gtt", 1048576)
                }
                print "card", gpu, "AMD-" id, total, used, get_number(gpu, "gpu use (%)", "gfx_activity", 1), get_text(gpu, "card series", "market_name")
                if (is_apu) print "unified AMD-" id
            }
        }'
}
