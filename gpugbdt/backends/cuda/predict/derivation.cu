// Derived features. A thread takes a row through all the steps, so it reads only what it has written.

struct Derivation {
  const int* inputs;
  const Step* steps;
  const double* keys;
  const double* values;
  int n_inputs;
  int n_steps;
};

extern "C" __global__ void derive(Derivation plan, Strided<const Value> block, i64 n, double* slots) {
  FOR_EACH(row, n) {
    double* own = slots + row;
    for (int column = 0; column < plan.n_inputs; ++column) own[plan.inputs[column] * n] = widen(block(row, column));
    for (int number = 0; number < plan.n_steps; ++number) {
      const Step step = plan.steps[number];
      const double a = own[step.a * n];
      if (step.operation != LOOK_UP) {
        own[step.out * n] = formulas::arithmetic(step.operation, a, own[step.b * n], step.scale);
        continue;
      }
      const double* keys = plan.keys + step.first_key;
      i64 at = 0;
      for (i64 length = step.n_keys; length > 1; length -= length / 2) {
        if (keys[at + length / 2] <= a) at += length / 2;
      }
      const double* found = plan.values + step.first_value + (keys[at] == a ? at : step.n_keys) * step.b;
      for (int k = 0; k < step.b; ++k) own[(step.out + k) * n] = found[k];
    }
  }
}
