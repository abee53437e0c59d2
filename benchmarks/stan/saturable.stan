// The gut is in closed form, which leaves Stan one state to solve for.
functions {
  vector rates(real t, vector y, real dose, real ka, real vmax, real half) {
    return [ka * dose * exp(-ka * t) - vmax * y[1] / (half + y[1])]';
  }
}
data {
  int centred, subjects;
  vector[subjects] dose;
  array[subjects, 10] real times;
  array[subjects] vector[10] y;
}
parameters {
  real log_ka;
  real<offset=3> log_vmax, log_V;
  real<offset=1> log_km;
  real<lower=0> ka_sd, vmax_sd, V_sd, noise;
  vector<offset=(centred ? 0 : log_ka), multiplier=(centred ? 1 : ka_sd)>[subjects] ka;
  vector<offset=(centred ? 3 : log_vmax), multiplier=(centred ? 1 : vmax_sd)>[subjects] vmax;
  vector<offset=(centred ? 3 : log_V), multiplier=(centred ? 1 : V_sd)>[subjects] V;
}
model {
  [log_ka, log_vmax, log_V, log_km] ~ normal([0, 3, 3, 1], 1);
  [ka_sd, vmax_sd, V_sd, noise] ~ normal(0, 0.5);
  ka ~ normal(log_ka, ka_sd);
  vmax ~ normal(log_vmax, vmax_sd);
  V ~ normal(log_V, V_sd);
  for (g in 1:subjects) {
    array[10] vector[1] amount = ode_rk45_tol(rates, [0]', 0, times[g], 1e-6, 1e-9, 10000,
                                              dose[g], exp(ka[g]), exp(vmax[g]), exp(log_km + V[g]));
    y[g] ~ lognormal(log(to_vector(amount[:, 1])) - V[g], noise);
  }
}
