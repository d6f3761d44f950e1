// The model that a trainer is handed: it tells the probe which samples really reach it.
#pragma once

#include <rankcheck/job.h>
#include <rankcheck/workload.h>

#include <memory>

#include "harness/job/inputs.h"
#include "harness/rank/probe/probe.h"

namespace rankcheck {

std::shared_ptr<Model> make_observed_model(const Job& job, const Inputs& inputs, Probe& probe);

}  // namespace rankcheck
