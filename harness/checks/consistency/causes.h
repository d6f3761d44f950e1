// One cause gives one finding. What it may have caused is set aside, and never dropped.
#pragma once

#include "harness/findings/finding.h"

namespace rankcheck::watch {

/// Moves to the consequences each finding that another one may explain.
void set_consequences_aside(Judgement& judgement);

}  // namespace rankcheck::watch
