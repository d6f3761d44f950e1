// What the stand-ins tell the command: a line of JSON for each event, in a file that all of its
// processes append to. harness/trace/gpu_reports.h reads it. Reading a Site may wait for Python's
// lock, so none of this may be called under the machine's.
#pragma once

#include <span>
#include <string>

#include "harness/backends/stand_ins/order.h"

namespace rankcheck::stand_ins {

/// In place of the one that the command's settings name.
void set_report_file(const std::string& path);

void set_site_source(SitePtr (*source)());
/// Where this thread is in the program. Null if nothing can tell.
SitePtr current_site();

void report_race(const Race& race);
/// `device` is as the whole machine numbers it.
void report_peak(int device, std::size_t bytes);
void report_unsupported(const std::string& what);

/// As JSON, for the probe's report of a rank that is stuck.
std::string describe_calls(std::span<const std::shared_ptr<const Work>> calls);

}  // namespace rankcheck::stand_ins
