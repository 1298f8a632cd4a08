# For trying the patterns with no key: droveway scripted-model replies.yaml -- droveway run state.yaml ...
- { when: urgent (priority), text: { branch: priority } }
- { when: Who owns, text: { owner: the warehouse } }
- { when: When is, text: { deadline: "2027-03-01" } }
- { when: How many, text: { quantity: 3 } }
- { text: { code: A-7, quantity: 3 }, times: 2 }
