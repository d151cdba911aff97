// PTX text -> Module.
#include <algorithm>
#include <cstring>

#include "ptx.h"

namespace {

std::vector<std::string> tokenize(const std::string& s) {
  std::vector<std::string> out;
  auto word = [](char c) { return isalnum((u8)c) || c == '_' || c == '$' || c == '%' || c == '.'; };
  for (size_t i = 0, j; i < s.size(); i = j) {
    j = i + 1;
    if (isspace((u8)s[i]) || !s[i]) continue;
    if (!s.compare(i, 2, "//") || !s.compare(i, 5, ".loc\t") || !s.compare(i, 5, ".loc ") ||
        !s.compare(i, 5, ".file")) {
      j = std::min(s.find('\n', i), s.size());
      continue;
    }
    if (!s.compare(i, 2, "/*")) {
      j = s.find("*/", i) + 2;
      continue;
    }
    if (s[i] == '"')
      j = s.find('"', j) + 1;
    else if (word(s[i]))
      while (word(s[j]) || !s.compare(j, 2, "::")) j += s[j] == ':' ? 2 : 1;
    std::string token = s.substr(i, j - i);
    if (!token.compare(0, 5, ".reg.")) {
      out.push_back(".reg");
      token.erase(0, 4);
    }
    out.push_back(token);
  }
  return out;
}

u64 round_up(u64 n, u64 to) { return (n + to - 1) / to * to; }

class Parser {
 public:
  explicit Parser(const std::string& ptx) : tokens(tokenize(ptx)), scopes(1) {
    int index = 0;  // in the order of the r_ constants
    for (const char* name : {"%tid.x",
                             "%tid.y",
                             "%tid.z",
                             "%ntid.x",
                             "%ntid.y",
                             "%ntid.z",
                             "%nctaid.x",
                             "%nctaid.y",
                             "%nctaid.z",
                             "%laneid",
                             "%warpid",
                             "%lanemask_eq",
                             "%lanemask_lt",
                             "%lanemask_le",
                             "%lanemask_gt",
                             "%lanemask_ge",
                             "%dynamic_smem_size",
                             "%ctaid.x",
                             "%ctaid.y",
                             "%ctaid.z"})
      name_register(name, index++);
    name_register("_", r_sink);
    scopes[0]["WARP_SZ"] = constant(32);
  }

  Module* parse() {
    while (at < tokens.size()) {
      if (take(".version") || take(".address_size"))
        next();
      else if (take(".target"))
        do next();
        while (take(","));
      else if (take(".visible") || take(".weak") || take(".extern") || take(".common") || take(";"))
        continue;
      else if (take(".section"))
        while (next() != "}") {
        }
      else if (take(".pragma"))
        while (next() != ";") {
        }
      else if (take(".entry"))
        function(true);
      else if (take(".func"))
        function(false);
      else
        variable(next());
    }
    for (auto& [name, k] : module->kernels) size_shared_memory(k);
    return module;
  }

 private:
  struct Declaration {
    std::string name;
    u64 align = 1, size = 0, item = 1;
  };

  std::vector<std::string> tokens;
  size_t at = 0;
  Module* module = new Module;
  Kernel* kernel = nullptr;
  std::map<std::string, Slot> shared_variables;
  u64 next_shared = 2 * kSharedSpacing;
  std::vector<std::map<std::string, Operand>> scopes;
  std::map<std::string, std::vector<std::string>> jump_tables;

  const std::string& peek(size_t ahead = 0) {
    if (at + ahead >= tokens.size()) throw Fault{218, "PTX ends early"};
    return tokens[at + ahead];
  }
  std::string next() {
    peek();
    return tokens[at++];
  }
  bool take(const char* token) { return at < tokens.size() && tokens[at] == token && ++at; }
  void name_register(const std::string& name, int index) { scopes.back()[name].reg = index; }

  Operand constant(u64 value) {
    module->constants.emplace_back().fill(value);
    Operand operand;
    operand.constant = &module->constants.back();
    return operand;
  }

  u64 number(Type type = {}) {
    bool minus = take("-");
    std::string s = next();
    if (s.size() > 2 && s[0] == '0' && strchr("fFdD", s[1]))
      return std::stoull(s.substr(2), nullptr, 16) ^ (u64)minus << (tolower(s[1]) == 'f' ? 31 : 63);
    if (s.find('.') != s.npos) {
      double d = std::stod(s) * (minus ? -1 : 1);
      float f = d;
      u64 bits = 0;
      type.bits == 64 ? memcpy(&bits, &d, 8) : memcpy(&bits, &f, 4);
      return bits;
    }
    u64 value = std::stoull(s, nullptr, 0);
    return minus ? -value : value;
  }

  Declaration declaration() {
    Declaration d;
    u64 width = 1;
    while (peek()[0] == '.') {
      std::string s = next().substr(1);
      if (s == "ptr") {  // .ptr [.space] [.align N] describes the pointee
        while (peek()[0] == '.')
          if (next() == ".align") next();
      } else if (s == "align")
        d.align = number();
      else if (s == "v2" || s == "v4")
        width = s[1] - '0';
      else if (decode_type(s).bits)
        d.item = decode_type(s).bytes();
    }
    d.name = next();
    d.size = d.item * width;
    d.align = std::max(d.align, d.size);
    while (take("[")) {
      d.size *= peek() == "]" ? 0 : number();
      next();
    }
    return d;
  }

  Slot place(const Declaration& d, u64* end, u64 window = 0) {
    Slot slot{round_up(*end, d.align), d.size};
    *end = slot.offset + d.size;
    slot.offset += window;
    scopes.back()[d.name] = constant(slot.offset);
    return slot;
  }

  void variable(const std::string& space) {
    if (space[0] != '.') throw Fault{218, "unexpected PTX token " + space};
    Declaration d = declaration();
    if (space == ".shared" && !d.size)
      scopes.back()[d.name] = constant(kSharedSpacing);
    else if (space == ".shared")
      d.align = kSharedSpacing, shared_variables[d.name] = place(d, &next_shared);
    else if (space == ".local" || space == ".param")
      place(d, &module->local_bytes, kFrame);
    else {
      std::string bytes;
      if (take("="))
        while (peek() != ";") {
          if (take("{") || take("}") || take(",") || take("generic") || take("(") || take(")"))
            continue;
          Operand item = operand({});
          u64 value = item.constant ? (*item.constant)[0] + item.offset : 0;
          if (take(")") && take("+")) value += number();
          bytes.append((char*)&value, d.item);
        }
      bytes.resize(std::max<u64>({d.size, bytes.size(), 1}));
      u64 address = device_alloc(bytes.size());
      memcpy(host_view(address, bytes.size()), bytes.data(), bytes.size());
      module->globals[d.name] = {address, bytes.size()};
      scopes.back()[d.name] = constant(address);
    }
    while (next() != ";") {
    }
  }

  std::vector<Slot> parameters(bool entry) {
    std::vector<Slot> slots;
    u64 end = 0;
    if (take("("))
      while (!take(")")) {
        take(","), take(".param");
        slots.push_back(entry ? place(declaration(), &end)
                              : place(declaration(), &module->local_bytes, kFrame));
      }
    return slots;
  }

  void function(bool entry) {
    scopes.emplace_back();
    Kernel k{module};
    k.results = parameters(false);
    k.name = next();
    k.params = parameters(entry);
    k.attributes[0] = 1024;
    while (peek() != "{" && peek() != ";")
      if (next() == ".maxntid") {
        k.attributes[0] = number();
        while (take(",")) k.attributes[0] *= number();
      }
    if (next() == "{") {
      kernel = &(module->kernels[k.name] = k);
      body();
      kernel = nullptr;
    }
    scopes.pop_back();
  }

  // Adds the shared variables of everything that `k` calls to its own.
  void size_shared_memory(Kernel& k) {
    std::set<std::string> seen = k.calls;
    for (std::vector<std::string> todo(seen.begin(), seen.end()); !todo.empty();) {
      Kernel* callee = find_kernel(module, todo.back());
      todo.pop_back();
      if (!callee) continue;
      k.shared.insert(callee->shared.begin(), callee->shared.end());
      for (auto& name : callee->calls)
        if (seen.insert(name).second) todo.push_back(name);
    }
    int bytes = 0;
    for (auto [address, size] : k.shared) bytes += size;
    if (bytes > 48 << 10)
      throw Fault{218, k.name + " uses more than 48 KiB of static shared memory"};
    k.attributes[1] = bytes, k.attributes[4] = 32, k.attributes[8] = (48 << 10) - bytes;
  }

  void body() {
    kernel->start = module->code.size();
    block();
    module->code.emplace_back().op = op_ret;
  }

  // Labels are local to their braces: inlined assembly repeats them.
  void block() {
    auto& code = module->code;
    std::map<std::string, int> labels;
    size_t first = code.size();
    scopes.emplace_back();
    while (!take("}")) {
      if (take("{"))
        block();
      else if (take(";"))
        continue;
      else if (take(".pragma"))
        while (next() != ";") {
        }
      else if (take(".reg"))
        registers();
      else if (peek()[0] == '.')
        variable(next());
      else if (peek(1) == ":")
        label(labels);
      else
        code.push_back(instruction());
    }
    scopes.pop_back();
    for (size_t i = first; i < code.size(); i++) {
      Instruction& in = code[i];
      if (!in.targets.empty()) continue;
      if (in.op == op_bra && labels.count(in.args[0].name)) in.targets = {labels[in.args[0].name]};
      if (in.op == op_brx && labels.count(jump_tables.at(in.args[1].name)[0]))
        for (auto& name : jump_tables[in.args[1].name]) in.targets.push_back(labels.at(name));
    }
  }

  void label(std::map<std::string, int>& labels) {
    std::string name = next();
    next();
    if (take(".branchtargets")) {
      jump_tables[name].clear();
      do jump_tables[name].push_back(next());
      while (take(","));
    } else if (take(".callprototype"))
      while (next() != ";") {
      }
    else
      labels[name] = module->code.size();
  }

  void registers() {
    while (peek()[0] == '.') next();
    do {
      std::string name = next();
      if (take("<")) {
        for (int i = 0, n = number(); i < n; i++)
          name_register(name + std::to_string(i), module->registers++);
        next();
      } else
        name_register(name, module->registers++);
    } while (take(","));
  }

  Operand operand(Type type) {
    Operand o;
    if (take("[")) {
      o = operand({});
      if (take("+") || peek() == "-") o.offset += number();
      while (next() != "]") {
      }
      return o;
    }
    if (take("{") || take("(")) {
      while (!take("}") && !take(")")) take(","), o.parts.push_back(operand(type));
      return o;
    }
    if (peek() == "-" || isdigit((u8)peek()[0])) return constant(number(type));
    bool negated = take("!");
    std::string name = next();
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope)
      if (auto found = scope->find(name); found != scope->end()) {
        o = found->second;
        break;
      }
    o.name = name, o.negated = negated;
    if (auto found = shared_variables.find(name); kernel && found != shared_variables.end())
      kernel->shared[found->second.offset] = found->second.size;
    if (take("+")) o.offset = number();
    if (take("|")) o.second = operand({}).reg;
    return o;
  }

  Instruction instruction() {
    Instruction in;
    if (take("@")) in.guard = operand({});
    size_t first = at;
    (Opcode&)in = decode(next());
    while (peek() != ";")
      take(","), in.args.push_back(operand(in.source.bits ? in.source : in.type));
    if (in.op == op_call) kernel->calls.insert(in.args[in.args[0].name.empty()].name);
    bool barrier = (in.op == op_bar || in.op == op_barrier) && !in.has(m_warp);
    if (barrier && in.args.size() != (in.has(m_red) ? 3 : 1))
      in.op = op_unknown;  // it is for part of a block
    auto plain = [](const Operand& o) {
      return o.parts.empty() && o.second < 0 && !o.offset && !o.negated;
    };
    bool three_way = (in.op == op_min || in.op == op_max) && in.args.size() > 3;
    if (std::all_of(in.args.begin(), in.args.end(), plain) && !three_way)
      in.compiled = find_compiled(in);
    for (size_t i = first; i < at; i++) in.text += tokens[i] + " ";
    return in;
  }
};

}  // namespace

Module* load_module(const std::string& ptx) { return Parser(ptx).parse(); }

Kernel* find_kernel(Module* module, const std::string& name) {
  auto found = module->kernels.find(name);
  return found == module->kernels.end() ? nullptr : &found->second;
}

bool find_global(Module* module, const std::string& name, u64* address, u64* size) {
  auto found = module->globals.find(name);
  if (found == module->globals.end()) return false;
  if (address) *address = found->second.offset;
  if (size) *size = found->second.size;
  return true;
}

int& kernel_attribute(Kernel* kernel, int attribute) { return kernel->attributes[attribute & 31]; }
