// A parsed PTX module.
#pragma once
#include <array>
#include <deque>
#include <map>
#include <set>
#include <vector>

#include "device.h"
#include "opcode.h"

using Lanes = std::array<u64, 32>;

// The special registers come first in every register file.
enum {
  r_tid = 0,
  r_ntid = 3,
  r_nctaid = 6,
  r_laneid = 9,
  r_warpid,
  r_lanemask_eq,
  r_lanemask_lt,
  r_lanemask_le,
  r_lanemask_gt,
  r_lanemask_ge,
  r_dynamic_smem_size,
  r_ctaid,
  r_carry = r_ctaid + 3,
  r_sink,
  r_first_free
};

struct Operand {
  int reg = -1;
  const Lanes* constant = nullptr;
  i64 offset = 0;              // of an address
  bool negated = false;        // !p
  int second = -1;             // d|p
  std::vector<Operand> parts;  // {a, b, ...}
  std::string name;            // of a label, function or variable
};

// An arithmetic instruction compiled for one opcode (fast.cpp). It computes all 32 lanes.
using Compiled = void (*)(u64* __restrict result, const Lanes& a, const Lanes& b, const Lanes& c);
Compiled find_compiled(const Opcode&);

struct Instruction : Opcode {
  Compiled compiled = nullptr;
  Operand guard;
  std::vector<Operand> args;
  std::vector<int> targets;
  std::string text;
};

struct Slot {
  u64 offset, size;
};

struct Kernel {  // an .entry, or a .func that entries call
  Module* module;
  std::string name;
  int start = -1;
  std::vector<Slot> params, results;
  std::set<std::string> calls;
  std::map<u64, u64> shared;  // the size of each static shared variable it uses, by address
  int attributes[32] = {};    // by CUfunction_attribute
};

struct Module {
  std::vector<Instruction> code;
  std::map<std::string, Kernel> kernels;
  std::map<std::string, Slot> globals;
  std::deque<Lanes> constants;
  int registers = r_first_free;
  u64 local_bytes = 0;
};

// Local variables and the parameters of device functions share one frame for each thread.
// It starts at this address in both the local and the param space.
constexpr u64 kFrame = 1 << 16;
// Shared variables lie this far apart, so that each has exact bounds. Dynamic shared memory is
// first.
constexpr u64 kSharedSpacing = 1 << 18;
