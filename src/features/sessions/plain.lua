-- The default rules: every change of a session is reported.
local function rules(_, _, report)
  return {
    changed = function(kind, group, session, outcome, is_repair)
      if not is_repair then report(kind, group, session, outcome) end
    end,
  }
end
