// A validation in words, for the console. None of it is `printable` yet.
#pragma once

#include <string>

#include "harness/results/results.h"
#include "harness/trace/hardware.h"

namespace rankcheck::validate {

/// The gist of a stage's figures, as indented lines. results.json has them all.
std::string describe_stage(Stage stage, const Hardware& hardware);

/// "4 virtual GPUs on 1 host"
std::string describe_subject(const Hardware& hardware);

/// The suspects, the stages that did not run, and the notes.
std::string describe_outcome(const Hardware& hardware, const std::map<Stage, std::string>& skipped);

}  // namespace rankcheck::validate
