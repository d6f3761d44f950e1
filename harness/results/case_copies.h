// What outlasts a case's folder: copies of it, and the ends of its logs.
#pragma once

#include <string>
#include <vector>

#include "harness/support/files.h"

namespace rankcheck {

/// `id`, with a number after it if `parent` has that name already.
std::string unused_name(const fs::path& parent, const std::string& id);

/// The files and folders within, parents first. A trainer may also leave links, sockets or
/// unreadable files, which tell a reader nothing.
std::vector<fs::directory_entry> readable_entries(const fs::path& case_folder);

/// Copies all of them into the folder that RANKCHECK_KEEP names, if it names one.
void keep_if_asked(const std::string& id, const fs::path& case_folder);

/// They let results.json explain a case without its folder. By rank, from the first launch in which
/// a rank did not return, or else from the main one. Up to 20 lines each, and 16 KiB in all.
std::vector<std::string> read_log_tails(const fs::path& case_folder);

}  // namespace rankcheck
