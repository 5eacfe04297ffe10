# shellcheck shell=sh
# Lists the run directories, for a client that has lost its records.

# list_runs REQUEST: replies with "ID finished|unfinished batch|local|remote DIRECTORY<US>COMMAND" for each run that was
# started. DIRECTORY starts with ~ if it is in the home, and is empty if the run did not record it.
# One awk reads all directories. Unfinished runs come first, since the client limits the length of a reply.
# A newline in either is sent as the character RS.
list_runs() {
    {
        cd "$_root" || exit
        _physical_home=$(cd -P "$HOME" && pwd)
        set +f
        for _listed_id in *; do
            if [ -f "$_listed_id/record" ]; then printf '%s\n' "$_listed_id"; fi
        done | LC_ALL=C PHYSICAL_HOME=$_physical_home awk -v boot="$_boot" -v host="$_host" '
            function abbreviate_home(path, home) {
                sub(/\/$/, "", home)
                return home != "" && index(path "/", home "/") == 1 ? "~" substr(path, length(home) + 1) : path
            }
            function read_directory(path,    line, directory) {
                while (length(directory) <= 4096 && (getline line <path) > 0) directory = directory "\036" line
                close(path)
                if (length(directory) > 4096 || index(directory, "\037")) return ""
                return abbreviate_home(abbreviate_home(substr(directory, 2), ENVIRON["HOME"]), ENVIRON["PHYSICAL_HOME"])
            }
            # Omits the function that policy prepends to a git inspection.
            function read_command(path,    line, command) {
                while (length(command) < 1500 && (getline line <path) > 0) {
                    if (command == "git() (\036" && line ~ /^_directory=/) {
                        while (line != ")" && (getline line <path) > 0) command = ""
                    } else if (command != "" || line != "export -f git || exit 126") command = command line "\036"
                }
                close(path)
                return substr(command, 1, 1500)
            }
            {
                record_path = $0 "/record"
                location = ""; is_finished = 0
                while ((getline line <record_path) > 0) {
                    split(line, field, " ")
                    if (field[1] == "exit" || field[1] == "done") is_finished = 1
                    if (field[1] != "claim") continue
                    location = field[8] == "batch" ? "batch" : field[4] == host ? "local" : "remote"
                    if (location == "local" && field[3] != boot) is_finished = 1
                }
                close(record_path)
                if (location == "") next
                item = location " " read_directory($0 "/directory") "\037" read_command($0 "/command")
                if (is_finished) finished[$0] = item; else print $0, "unfinished", item
            }
            END { for (id in finished) print id, "finished", finished[id] }'
    } </dev/null | reply "$1" &
}
